"""A sweep: plan, decide what is next, run it, record it, conclude."""
