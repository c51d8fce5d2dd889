"""Reading what cameras have recorded: videos, and folders of pictures or point clouds."""
