"""Only `colab` is here, under the name by which every saved notebook imports it."""
