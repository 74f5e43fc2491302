"""What the losses over frames and labels share.

Their cases hold values, padded targets, two vectors of lengths and a blank, in that order. Batch first, the
values are [N, T, classes], or [N, T, labels + 1, classes] where the scores depend on the label position.
"""
