"""What the scheduler knows of each account: its breakers, its outage and its failures in doubt."""
