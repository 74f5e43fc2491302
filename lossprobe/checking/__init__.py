"""Probes -> failures -> causes -> smallest cases."""
