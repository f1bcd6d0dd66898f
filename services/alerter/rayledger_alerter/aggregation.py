"""Folds incidents into alerts, and alerts into messages. It has no clock and no I/O, so the dry run shares it."""

from collections import defaultdict
from datetime import datetime, timedelta

from rayledger_alerter.config import Config
from rayledger_alerter.records import BLIND, RANK, AlertState, Episode, Message
from rayledger_alerter.routing import receivers_of
from rayledger_alerter.text import compose, identity, without_logs
from rayledger_core.diagnosis.log_data import without_output
from rayledger_core.kube.digests import digest
from rayledger_proto.base import Position
from rayledger_proto.deliveries import Alert, Change
from rayledger_proto.incidents import Incident

REMEMBER = timedelta(minutes=10)
"""How long a settled episode is kept, for effects that show late and for an end that is reported twice."""
LONGEST_OUTBOX = 20


class Aggregator:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.episodes: dict[str, Episode] = {}
        self.threads: dict[tuple[str, str], AlertState] = {}
        self.changed_episodes: set[str] = set()
        self.changed_threads: set[tuple[str, str]] = set()
        """Both since whoever saves them last cleared them."""
        self.wake_at: datetime | None = None
        self._stirred: set[str] = set()
        """The episodes that changed since the last advance."""
        self._by_incident: dict[str, str] = {}
        self._by_key: dict[str, str] = {}

    def restore(self, episodes: list[Episode], threads: list[AlertState]) -> None:
        """Routes what is open anew, since the receivers file may have changed."""
        names = {receiver.name for receiver in self.config.receivers}
        self.threads = {thread.key: thread for thread in threads}
        for thread in threads:
            self._withdraw_logs(thread)
        for episode in episodes:
            if (kept := [self._as_kept(each) for each in episode.incidents]) != episode.incidents:
                episode.incidents = kept
                self.changed_episodes.add(episode.id)
            self._index(episode)
            episode.owed &= names
            if not episode.ended:
                episode.owed |= receivers_of(episode.lead, self.config)

    def _withdraw_logs(self, thread: AlertState) -> None:
        """The next advance describes an open alert anew."""
        wanted = self.config.sends_logs(thread.receiver)
        if thread.logs and not wanted:
            thread.alert, thread.shown = without_logs(thread.alert), thread.shown and without_logs(thread.shown)
            thread.outbox = [each.model_copy(update={"alert": without_logs(each.alert)}) for each in thread.outbox]
        if thread.logs != wanted:
            thread.logs = wanted
            self.changed_threads.add(thread.key)

    def _as_kept(self, incident: Incident) -> Incident:
        return incident if self.config.sends_logs() else without_output(incident)

    @property
    def open_incidents(self) -> dict[str, Incident]:
        return {each.id: each for episode in self.episodes.values() if not episode.ended for each in episode.incidents}

    def take(self, incident: Incident, position: Position, time: datetime, *, news: bool = True) -> None:
        """Taking an event twice changes nothing. An end that is no `news` cancels what has not been said."""
        if (known := self._episode_of(incident)) and position <= known.position:
            return
        episode = self.find(incident, time)
        episode.position = position
        if episode.ended and not news:
            episode.owed = set()

    def find(self, incident: Incident, time: datetime) -> Episode:
        """Takes the word that this is how an incident stands."""
        episode = self._episode_of(incident) or Episode(id=incident.episode or incident.id, began=time)
        if incident.state == "open" and self._settled(episode, time) and not episode.owed:
            episode.began, episode.severity = time, "info"
        if incident.state == "open" or incident.id not in episode.ids:
            episode.owed |= receivers_of(incident, self.config)
        episode.note(self._as_kept(incident), time)
        self._index(episode)
        self.changed_episodes.add(episode.id)
        return episode

    def advance(self, now: datetime) -> None:
        """Queues what is due, and sets `wake_at`."""
        self._place_owed(now)
        for thread in self.threads.values():
            if thread.episodes and self._may_have_changed(thread):
                self._inherit(thread)
                self._revise(thread, now)
        self._stirred.clear()
        self._forget(now)
        times = (each for episode in self.episodes.values() for each in self._deadlines(episode))
        self.wake_at = min((time for time in times if time > now), default=None)

    def done(self, thread: AlertState) -> Message:
        """Takes the first message out of a thread's outbox."""
        message, thread.attempts = thread.outbox.pop(0), 0
        if not thread.outbox and not thread.episodes:
            del self.threads[thread.key]
        self.changed_threads.add(thread.key)
        return message

    def _episode_of(self, incident: Incident) -> Episode | None:
        ids = (self._by_incident.get(incident.id), incident.episode, self._by_key.get(incident.key))
        return next((self.episodes[each] for each in ids if each and each in self.episodes), None)

    def _index(self, episode: Episode) -> None:
        self.episodes[episode.id] = episode
        self._stirred.add(episode.id)
        self._by_incident.update(dict.fromkeys(episode.ids, episode.id))
        self._by_key.update({each.key: episode.id for each in episode.incidents})

    def _settled(self, episode: Episode, now: datetime) -> bool:
        return (time := episode.settles_at(self.config.settle)) is not None and time <= now

    def _deadlines(self, episode: Episode) -> list[datetime]:
        settles_at = episode.settles_at(self.config.settle)
        return [self._due(episode), *([settles_at, settles_at + REMEMBER] if settles_at else [])]

    def _due(self, episode: Episode) -> datetime:
        """Blindness has lasted a while already, and has no cause or effect to wait for."""
        return episode.began if episode.lead.kind == BLIND else episode.began + self.config.wait

    def _chain(self, episode: Episode) -> list[Episode]:
        """The episode and its causes, the earliest last."""
        chain = {episode.id: episode}
        while (cause := self.episodes.get(self._by_incident.get(episode.cause or "", ""))) and cause.id not in chain:
            chain[cause.id] = episode = cause
        return list(chain.values())

    def _root(self, episode: Episode) -> Episode:
        chain = self._chain(episode)
        # Causes that name each other have no earliest, and all must agree on one.
        return min(chain, key=lambda each: each.id) if self._chain(chain[-1])[1:] else chain[-1]

    def _members(self, thread: AlertState) -> list[Episode]:
        return [self.episodes[each] for each in thread.episodes if each in self.episodes]

    def _place_owed(self, now: datetime) -> None:
        """Each joins an alert that is firing for the same cause or, after the wait, starts one."""
        owed: defaultdict[tuple[str, str], list[Episode]] = defaultdict(list)
        for episode in self.episodes.values():
            for receiver in sorted(episode.owed):
                owed[receiver, self._root(episode).id].append(episode)
        if not owed:
            return
        covered = {(thread.receiver, each) for thread in self.threads.values() for each in thread.episodes}
        firing = {
            (thread.receiver, cause): thread
            for thread in self.threads.values()
            for member in self._members(thread)
            for cause in (self._root(member).id, thread.alert.id)
        }
        for (receiver, root), episodes in owed.items():
            new = [each for each in episodes if (receiver, each.id) not in covered]
            if thread := firing.get((receiver, root)):
                thread.episodes += [each.id for each in new]
            elif min(map(self._due, episodes)) <= now:
                self._fire(receiver, root, new, now)
            else:
                continue
            self.changed_threads.add(thread.key if thread else (receiver, root))
            for episode in episodes:
                episode.owed.discard(receiver)
                self._stirred.add(episode.id)
                self.changed_episodes.add(episode.id)

    def _fire(self, receiver: str, root: str, episodes: list[Episode], now: datetime) -> None:
        episodes = sorted(episodes, key=lambda each: (each.id != root, each.began, each.id))
        alert = self._describe(receiver, episodes, identity(root, episodes[0].lead, self.config))
        new = AlertState(receiver=receiver, alert=alert, logs=self.config.sends_logs(receiver))
        thread = self.threads.setdefault((receiver, root), new)
        thread.alert, thread.episodes = alert, [each.id for each in episodes]
        self._queue(thread, "firing", now)

    def _may_have_changed(self, thread: AlertState) -> bool:
        members = self._members(thread)
        stirred = (each.id in self._stirred for member in members for each in self._chain(member))
        return not members or any(member.ended for member in members) or any(stirred)

    def _inherit(self, thread: AlertState) -> None:
        """Trouble that goes on under another name must stay firing, even where that name is not routed."""
        for member in self._members(thread):
            heir = self._by_incident.get(member.lead.superseded_by or "")
            ours = (each for each in self.threads.values() if each.receiver == thread.receiver)
            if heir and not any(heir in each.episodes for each in ours):
                thread.episodes.append(heir)
                self.changed_threads.add(thread.key)

    def _revise(self, thread: AlertState, now: datetime) -> None:
        before, members = thread.alert, self._members(thread)
        active = [each for each in members if not self._settled(each, now)]
        if members:
            alert = self._describe(thread.receiver, active or members, before.labels)
            thread.alert = alert.model_copy(update={"since": min(before.since, alert.since)})
        if thread.alert != before or len(active) != len(thread.episodes):
            self.changed_threads.add(thread.key)
        thread.episodes = [each.id for each in active]
        if not active:
            self._queue(thread, "resolved", now)
        elif _is_news(before, thread.alert):
            self._queue(thread, "updated", now)

    def _describe(self, receiver: str, members: list[Episode], labels: dict[str, str]) -> Alert:
        """Led by the earliest cause that still holds, whether or not that is routed to the same receiver."""
        worst = max(members, key=lambda each: (not each.ended, RANK[each.severity]))
        chain = self._chain(worst)
        lead = chain[-1] if worst.ended else next(each for each in reversed(chain) if not each.ended)
        others = [each.lead for each in members if each is not lead and each.lead.ending != "superseded"]
        severity = max((each.severity for each in members), key=RANK.__getitem__)
        facts: dict[str, object] = {"severity": severity}
        if worst.ended and not (worst.lead.superseded_by and not lead.ended):
            ended_at = max(each.lead.resolved_at or worst.ended for each in members)
            facts |= {"ended_at": ended_at, "ending": worst.lead.ending or "unknown"}
        elif worst.ended:
            facts["ending"] = "superseded"
        labels, logs = labels | {"severity": severity}, self.config.sends_logs(receiver)
        return compose(lead.lead, others, labels, self.config, logs=logs).model_copy(update=facts)

    def _queue(self, thread: AlertState, change: Change, now: datetime) -> None:
        # Made of what it says, so that a message that is queued again after a crash has the same id.
        name = digest([thread.receiver, change, thread.alert.model_dump(mode="json"), self._latest(thread)])
        thread.outbox.append(Message(id=f"msg_{name}", change=change, alert=thread.alert, queued_at=now))
        # A receiver that is away while one alert keeps flapping is spared the middle of the story.
        del thread.outbox[1:-LONGEST_OUTBOX]

    def _latest(self, thread: AlertState) -> str:
        return str(max((each.position for each in self._members(thread)), default=""))

    def _forget(self, now: datetime) -> None:
        old = [each for each in self.episodes.values() if self._settled(each, now - REMEMBER) and not each.owed]
        if not old:
            return
        for episode in old:
            del self.episodes[episode.id]
            self.changed_episodes.add(episode.id)
        self._by_incident = {key: each for key, each in self._by_incident.items() if each in self.episodes}
        self._by_key = {key: each for key, each in self._by_key.items() if each in self.episodes}


def _is_news(before: Alert, after: Alert) -> bool:
    """Not each new count or effect, and nothing about trouble that is already over."""
    return before.severity != after.severity or (before.kind != after.kind and not after.ended_at)
