"""What the losses over frames and labels share.

Shapes are N samples, T frames, U labels and C classes. Batch first, the scores are [N, T, C], or [N, T, U + 1, C]
where they depend on the label position.
"""
