"""How far each measurement lies from a population fit."""
