"""The subcommands. A module holds one, or a few short ones on the same subject."""
