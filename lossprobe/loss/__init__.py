"""What every loss has in common: a value for each sample, a reduction, and a gradient under upstream weights."""
