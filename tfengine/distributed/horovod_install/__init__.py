"""`tfengine install-horovod`: patch, build and test Horovod."""
