"""Lower bounds on a ReLU network's margins over a whole region of inputs."""
