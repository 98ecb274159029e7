"""`tfengine doctor`: check the installation and the hardware."""
