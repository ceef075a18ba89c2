"""Reading text: cleaning, language, units and words."""
