"""One request's way in: server, classifier, access check, dispatcher and proxy."""
