"""What the planners of products share: the epilogue, tensor maps, aligned copies and a model of the machine."""
