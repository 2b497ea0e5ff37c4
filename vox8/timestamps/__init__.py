"""Word times: the known text aligned to its audio, beside the request's path and never in it."""
