"""Pure decisions about a fleet. Imports point one way: `views`, then `rollout`, then `model`."""
