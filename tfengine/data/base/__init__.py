"""The base class `Dataset`, its epoch order and its reader, and the validation of what it reads."""
