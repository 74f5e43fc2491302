"""Catching the batch on which a training run goes wrong."""
