"""What training's three subjects share."""
