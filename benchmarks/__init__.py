"""Speed, memory and accuracy, each as a ratio beside a peer in one run."""
