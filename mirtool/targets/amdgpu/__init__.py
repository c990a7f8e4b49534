"""The rules of AMD's GPUs."""
