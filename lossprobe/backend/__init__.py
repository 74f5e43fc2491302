"""The kernels under test: the built-in ones, a user's own, and how a judged call of one is made."""
