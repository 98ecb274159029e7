"""Files that tfengine adds to Horovod's launcher, as `horovod.runner.added`. They run without tfengine."""
