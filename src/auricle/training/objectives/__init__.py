"""The built-in objectives. `OBJECTIVES` in `training/recipe.py` registers the recipe class of each."""
