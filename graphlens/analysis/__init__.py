"""Works out what a program's ops mean, cost and run, as plain data and without TensorFlow."""
