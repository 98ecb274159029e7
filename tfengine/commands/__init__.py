"""The work behind the commands that do not run a task: check, init, inspect, score, plot and others."""
