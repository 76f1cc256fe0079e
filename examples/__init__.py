"""Programs that show how Voxact is used."""
