"""The live server, through which other programs and a browser drive a scene and show it."""
