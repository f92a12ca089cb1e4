"""The fleet simulation, with the agent's real decisions on each node in place of the stand-in."""

from datetime import timedelta

from kubedial.fleet.rollout.planner import plan
from tests.agent.busy_node import BusyNode
from tests.fleet.simulation import World


class RealAgent:
    def __init__(self, now):
        self.node, self.alive = BusyNode(), True
        self._epoch = now - timedelta(seconds=self.node.now)
        self.tried = []
        """Each value of maxPods that the kubelet was restarted with."""

    @property
    def trial(self):
        return self.node.agent.state.trial

    @property
    def values(self):
        return self.node.loaded

    def answer(self, config, now):
        node, restarts = self.node, self.node.restarts
        node.config, node.now = config, (now - self._epoch).total_seconds() - 0.5
        node.run(0.5)
        self.tried += [node.max_pods] * (node.restarts - restarts)
        return node.status


class RealFleet(World):
    def new_agent(self, **_):
        return RealAgent(self.now)

    def tick(self, seconds=1, controller=True):
        self.now += timedelta(seconds=seconds)
        for name in self.nodes:
            self.answer(name)
        if controller:
            self.carry_out(plan(self.fleet()))

    def until(self, condition, seconds):
        for _ in range(seconds):
            self.tick()
            if condition():
                return self
        raise AssertionError([(name, each.status) for name, each in self.profiles.items()])

    def is_ready(self, *names):
        current = (self.profiles[name] for name in names or self.profiles)
        return all(
            each.status.observed_generation == each.metadata.generation
            and "Ready" in self.conditions(each.metadata.name)
            for each in current
        )
