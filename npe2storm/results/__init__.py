"""What a run returns and stores: answers, policies, and the rules of the result folder."""
