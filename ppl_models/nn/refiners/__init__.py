"""Latents that refine a conditional first guess."""
