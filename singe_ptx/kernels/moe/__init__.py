"""Products whose sizes or rows are chosen on the device, and the sort and quantiser that feed them."""
