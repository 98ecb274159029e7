"""`tfengine init --from`: write a config that starts from a pretrained model.

`command.py` chooses the task and reads the data, and `config_text.py` writes the config. What depends on the task is a
`TaskSetup` (`task_setup.py`). To add one, subclass that in a new file, and list it in `command.SETUPS`.
"""
