"""Every public function. None imports TensorFlow before it is needed."""
