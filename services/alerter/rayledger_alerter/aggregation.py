"""Groups incidents into alerts, and queues their messages. It has no clock and no I/O, so the dry run uses it too."""

from collections import defaultdict
from datetime import datetime, timedelta

from rayledger_alerter.config import Config
from rayledger_alerter.records import BLIND, SEVERITY_RANK, AlertState, EpisodeState, Message
from rayledger_alerter.routing import receivers_of
from rayledger_alerter.text import alert_labels, compose_alert, cron_job_of, without_logs
from rayledger_core.diagnosis.log_data import without_output
from rayledger_core.kube.digests import digest
from rayledger_proto.base import Position
from rayledger_proto.deliveries import Alert, Change
from rayledger_proto.incidents import Incident

KEEP_SETTLED = timedelta(minutes=10)
"""How long a settled episode is kept, for effects that show late and for an end that is reported twice."""
MAX_OUTBOX = 20


class Aggregator:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.episodes: dict[str, EpisodeState] = {}
        self.states: dict[tuple[str, str], AlertState] = {}
        self.changed_episodes: set[str] = set()
        self.changed_states: set[tuple[str, str]] = set()
        """The keys that have changed since `StateStore` last saved, here and in `changed_episodes`."""
        self.wake_at: datetime | None = None
        self._dirty: set[str] = set()
        """The episodes that changed since the last advance."""
        self._by_incident: dict[str, str] = {}
        self._by_key: dict[str, str] = {}

    def restore(self, episodes: list[EpisodeState], states: list[AlertState]) -> None:
        """Loads saved state. Open episodes are routed again, since the receivers file may have changed."""
        names = {receiver.name for receiver in self.config.receivers}
        self.states = {state.key: state for state in states}
        for state in states:
            self._apply_log_setting(state)
        for episode in episodes:
            if (kept := [self._as_stored(each) for each in episode.incidents]) != episode.incidents:
                episode.incidents = kept
                self.changed_episodes.add(episode.id)
            self._index(episode)
            episode.owed &= names
            if not episode.ended:
                episode.owed |= receivers_of(episode.primary, self.config)

    def _apply_log_setting(self, state: AlertState) -> None:
        """Removes log data that the receiver may no longer get. The next `advance` composes an open alert again."""
        wanted = self.config.sends_logs(state.receiver)
        if state.logs and not wanted:
            state.alert, state.shown = without_logs(state.alert), state.shown and without_logs(state.shown)
            state.outbox = [each.model_copy(update={"alert": without_logs(each.alert)}) for each in state.outbox]
        if state.logs != wanted:
            state.logs = wanted
            self.changed_states.add(state.key)

    def _as_stored(self, incident: Incident) -> Incident:
        return incident if self.config.sends_logs() else without_output(incident)

    @property
    def open_incidents(self) -> dict[str, Incident]:
        return {each.id: each for episode in self.episodes.values() if not episode.ended for each in episode.incidents}

    def apply_event(self, incident: Incident, position: Position, time: datetime, *, notify: bool = True) -> None:
        """Applying an event twice changes nothing. Without `notify`, an episode that has ended is not alerted on."""
        if (known := self._episode_of(incident)) and position <= known.position:
            return
        episode = self.apply(incident, time)
        episode.position = position
        if episode.ended and not notify:
            episode.owed = set()

    def apply(self, incident: Incident, time: datetime) -> EpisodeState:
        """Records an incident's present state, whether it comes from an event, a resync or the alerter itself."""
        episode = self._episode_of(incident) or EpisodeState(id=incident.episode or incident.id, began=time)
        if incident.state == "open" and self._settled(episode, time) and not episode.owed:
            episode.began, episode.severity = time, "info"
        if incident.state == "open" or incident.id not in episode.ids:
            episode.owed |= receivers_of(incident, self.config)
        episode.record(self._as_stored(incident), time)
        self._index(episode)
        self.changed_episodes.add(episode.id)
        return episode

    def advance(self, now: datetime) -> None:
        """Queues the messages that are due, and sets `wake_at` to when the next may be."""
        self._assign_to_alerts(now)
        for state in self.states.values():
            if state.episodes and self._may_have_changed(state):
                self._add_successors(state)
                self._update(state, now)
        self._dirty.clear()
        self._drop_settled(now)
        times = (each for episode in self.episodes.values() for each in self._deadlines(episode))
        self.wake_at = min((time for time in times if time > now), default=None)

    def pop_message(self, state: AlertState) -> Message:
        """Removes and returns the first message in an alert's outbox."""
        message, state.attempts = state.outbox.pop(0), 0
        if not state.outbox and not state.episodes:
            del self.states[state.key]
        self.changed_states.add(state.key)
        return message

    def _episode_of(self, incident: Incident) -> EpisodeState | None:
        ids = (self._by_incident.get(incident.id), incident.episode, self._by_key.get(incident.key))
        return next((self.episodes[each] for each in ids if each and each in self.episodes), None)

    def _index(self, episode: EpisodeState) -> None:
        self.episodes[episode.id] = episode
        self._dirty.add(episode.id)
        self._by_incident.update(dict.fromkeys(episode.ids, episode.id))
        self._by_key.update({each.key: episode.id for each in episode.incidents})

    def _settled(self, episode: EpisodeState, now: datetime) -> bool:
        return (time := episode.settles_at(self.config.settle)) is not None and time <= now

    def _deadlines(self, episode: EpisodeState) -> list[datetime]:
        settles_at = episode.settles_at(self.config.settle)
        return [self._due(episode), *([settles_at, settles_at + KEEP_SETTLED] if settles_at else [])]

    def _due(self, episode: EpisodeState) -> datetime:
        """When the episode may first fire. Blindness has lasted a while already, and has no cause to wait for."""
        return episode.began if episode.primary.kind == BLIND else episode.began + self.config.wait

    def _causal_chain(self, episode: EpisodeState) -> list[EpisodeState]:
        """The episode and its causes, the earliest last."""
        chain = {episode.id: episode}
        while (cause := self.episodes.get(self._by_incident.get(episode.cause or "", ""))) and cause.id not in chain:
            chain[cause.id] = episode = cause
        return list(chain.values())

    def _root_cause(self, episode: EpisodeState) -> EpisodeState:
        chain = self._causal_chain(episode)
        # Causes that form a cycle have no earliest, and all of them must agree on one root.
        return min(chain, key=lambda each: each.id) if self._causal_chain(chain[-1])[1:] else chain[-1]

    def _group(self, episode: EpisodeState) -> str:
        """What the episodes of one alert share: a root cause, or a RayCronJob, whose every run may fail alike."""
        root = self._root_cause(episode)
        return f"{root.primary.owner.namespace}/{name}" if (name := cron_job_of(root.primary)) else root.id

    def _members(self, state: AlertState) -> list[EpisodeState]:
        return [self.episodes[each] for each in state.episodes if each in self.episodes]

    def _assign_to_alerts(self, now: datetime) -> None:
        """Adds each unreported episode to a firing alert with the same root cause or, after the wait, fires one."""
        owed: defaultdict[tuple[str, str], list[EpisodeState]] = defaultdict(list)
        for episode in self.episodes.values():
            for receiver in sorted(episode.owed):
                owed[receiver, self._group(episode)].append(episode)
        if not owed:
            return
        covered = {(state.receiver, each) for state in self.states.values() for each in state.episodes}
        firing = {
            (state.receiver, cause): state
            for state in self.states.values()
            for member in self._members(state)
            for cause in (self._group(member), state.alert.id)
        }
        for (receiver, group), episodes in owed.items():
            root = self._root_cause(min(episodes, key=lambda each: (each.began, each.id))).id
            new = [each for each in episodes if (receiver, each.id) not in covered]
            if state := firing.get((receiver, group)):
                state.episodes += [each.id for each in new]
            elif min(map(self._due, episodes)) <= now:
                self._fire(receiver, root, new, now)
            else:
                continue
            self.changed_states.add(state.key if state else (receiver, root))
            for episode in episodes:
                episode.owed.discard(receiver)
                self._dirty.add(episode.id)
                self.changed_episodes.add(episode.id)

    def _fire(self, receiver: str, root: str, episodes: list[EpisodeState], now: datetime) -> None:
        episodes = sorted(episodes, key=lambda each: (each.id != root, each.began, each.id))
        alert = self._compose(receiver, episodes, alert_labels(root, episodes[0].primary, self.config))
        new = AlertState(receiver=receiver, alert=alert, logs=self.config.sends_logs(receiver))
        state = self.states.setdefault((receiver, root), new)
        state.alert, state.episodes = alert, [each.id for each in episodes]
        self._queue(state, "firing", now)

    def _may_have_changed(self, state: AlertState) -> bool:
        members = self._members(state)
        dirty = (each.id in self._dirty for member in members for each in self._causal_chain(member))
        return not members or any(member.ended for member in members) or any(dirty)

    def _add_successors(self, state: AlertState) -> None:
        """An alert keeps firing while an incident that superseded its own is open, even if that one is not routed."""
        for member in self._members(state):
            successor = self._by_incident.get(member.primary.superseded_by or "")
            ours = (each for each in self.states.values() if each.receiver == state.receiver)
            if successor and not any(successor in each.episodes for each in ours):
                state.episodes.append(successor)
                self.changed_states.add(state.key)

    def _update(self, state: AlertState, now: datetime) -> None:
        before, members = state.alert, self._members(state)
        contained = [each for each in members if self._is_no_longer_for(state.receiver, each)]
        active = [each for each in members if not self._settled(each, now) and each not in contained]
        if members:
            alert = self._compose(state.receiver, active or members, before.labels)
            if contained and not active:
                alert = alert.model_copy(update={"ended_at": now, "ending": "recovered"})
            state.alert = alert.model_copy(update={"since": min(before.since, alert.since)})
        if state.alert != before or len(active) != len(state.episodes):
            self.changed_states.add(state.key)
        state.episodes = [each.id for each in active]
        if not active:
            self._queue(state, "resolved", now)
        elif _is_worth_an_update(before, state.alert):
            self._queue(state, "updated", now)

    def _is_no_longer_for(self, receiver: str, episode: EpisodeState) -> bool:
        return episode.is_contained and receiver not in receivers_of(episode.primary, self.config)

    def _compose(self, receiver: str, members: list[EpisodeState], labels: dict[str, str]) -> Alert:
        """Describes the earliest cause that is still open, whether or not that is routed to the same receiver."""
        worst = max(members, key=lambda each: (not each.ended, SEVERITY_RANK[each.severity]))
        chain = self._causal_chain(worst)
        lead = chain[-1] if worst.ended else next(each for each in reversed(chain) if not each.ended)
        others = [each.primary for each in members if each is not lead and each.primary.ending != "superseded"]
        severity = max((each.severity for each in members), key=SEVERITY_RANK.__getitem__)
        fields: dict[str, object] = {"severity": severity}
        if worst.ended and not (worst.primary.superseded_by and not lead.ended):
            ended_at = max(each.primary.resolved_at or worst.ended for each in members)
            fields |= {"ended_at": ended_at, "ending": worst.primary.ending or "unknown"}
        elif worst.ended:
            fields["ending"] = "superseded"
        labels, logs = labels | {"severity": severity}, self.config.sends_logs(receiver)
        return compose_alert(lead.primary, others, labels, self.config, logs=logs).model_copy(update=fields)

    def _queue(self, state: AlertState, change: Change, now: datetime) -> None:
        # The id is a digest of the content, so a message that is queued again after a crash has the same one.
        name = digest([state.receiver, change, state.alert.model_dump(mode="json"), self._latest_position(state)])
        state.outbox.append(Message(id=f"msg_{name}", change=change, alert=state.alert, queued_at=now))
        # If an alert keeps flapping while its receiver is down, only the first and the latest messages are kept.
        del state.outbox[1:-MAX_OUTBOX]

    def _latest_position(self, state: AlertState) -> str:
        return str(max((each.position for each in self._members(state)), default=""))

    def _drop_settled(self, now: datetime) -> None:
        old = [each for each in self.episodes.values() if self._settled(each, now - KEEP_SETTLED) and not each.owed]
        if not old:
            return
        for episode in old:
            del self.episodes[episode.id]
            self.changed_episodes.add(episode.id)
        self._by_incident = {key: each for key, each in self._by_incident.items() if each in self.episodes}
        self._by_key = {key: each for key, each in self._by_key.items() if each in self.episodes}


def _is_worth_an_update(before: Alert, after: Alert) -> bool:
    """Only a new severity is, or a new kind while the alert is open. A new count or effect is not."""
    return before.severity != after.severity or (before.kind != after.kind and not after.ended_at)
