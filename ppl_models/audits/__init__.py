"""How far approximate posteriors are from an exact reference."""
