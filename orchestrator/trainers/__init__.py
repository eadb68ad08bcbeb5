"""What a trial trains. Each trainer implements `contract.Trainer`."""
