"""Works out how to mend what was found, in the user's own code."""
