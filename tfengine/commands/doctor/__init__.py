"""`tfengine doctor`: checks of an installation and of the hardware under it."""
