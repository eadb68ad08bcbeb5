"""Working with a cluster from the machine that ran `ray up`, and the head's side of that."""
