"""What each flow answers. These modules translate; the services below them do the work."""
