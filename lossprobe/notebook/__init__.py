"""Notebooks: running them, turning them into pages, Colab, and the explorer."""
