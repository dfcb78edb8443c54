"""A run goes through a seeded sequence of ordinary mishaps, and must end as an undisturbed one does."""

import contextlib
import errno
import itertools
import random
import shutil

import pytest

from t2igan import settings, training
from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.monitor.overview import read_overview
from t2igan.cluster.run import lease
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer.timekeeper import Timekeeper
from t2igan.gan.files import bundle
from t2igan.shards import storage
from tests import support
from tests.cluster import outages

STEPS = 14
GIVEN = {"train.steps": STEPS, "checkpoint.keep": 20, "checkpoint.keep_snapshots": 2}
SMALL_FILES = "metrics.jsonl", "scores.jsonl", "best.json", "run.json", "config.toml", "state.json", "progress.json"


def assignments(trained):
    return [*support.TINY, f"encoder.path={trained.root}", *(f"{key}={value}" for key, value in GIVEN.items())]


@pytest.fixture(scope="module")
def undisturbed(ranks, trained, shape_shards, tmp_path_factory):
    launch = training.plan("demo", shape_shards, tmp_path_factory.mktemp("undisturbed"), assignments(trained))
    support.carry_out(ranks, launch)
    return launch.run


class Life:
    """Of one run: what happens to it, and what must then be true."""

    def __init__(self, seed, folder, relay, ranks, shards, presets):
        self.chance, self.folder, self.relay = random.Random(seed), storage.locate(folder), relay
        self.ranks, self.shards, self.presets = ranks, shards, presets
        self.names = (f"lr[{number}]" for number in itertools.count())
        self.root = self.folder / next(self.names)
        self.told, self.checkpoints, self.lost_lines = dict(GIVEN), set(), 0

    @property
    def run(self):
        return Run(self.root)

    def command(self, launch, mishaps):
        """`mishaps` happen after the command's first step, its second, and so on."""
        after_step, due, self.ending = Timekeeper.after_step, iter(mishaps), "finished"

        def disturbed(timekeeper, step):
            stop, *rest = after_step(timekeeper, step)
            if mishap := next(due, None):
                print(f"step {step}: {mishap.__name__}")
                mishap()
            return stop or self.ending == "stopped", *rest

        with pytest.MonkeyPatch.context() as self.patch, contextlib.suppress(Stopped):
            self.patch.setattr(Timekeeper, "after_step", disturbed)
            try:
                print(*support.carry_out(self.ranks, launch), sep="\n")
            except RunError as error:
                assert self.ending == "cut off" and "No space left" in str(error)
        self.check()

    def again(self):
        """The command, with none of the settings that were given before."""
        changes = self.chance.choice(
            [{}, {}, {"checkpoint.keep": 30}, {"checkpoint.minutes": self.chance.randint(5, 50)}]
        )
        self.told |= changes
        sets = [f"{key}={value}" for key, value in changes.items()]
        if self.chance.random() < 0.5:
            return training.plan_resume(self.root, sets)
        return training.plan("demo", self.shards, self.root, sets)

    def check(self):
        run = self.run
        assert self.told.items() <= run.config().by_key().items()
        now = set(run.checkpoints["gan"].steps())
        assert self.checkpoints <= now
        self.checkpoints = now
        (status,) = read_overview(self.folder).runs
        assert status.run == self.root.name and not run.damaged_files()
        if self.ending != "cut off":
            assert status.status == ("finished" if max(now) == STEPS else "stopped")
            assert status.step == max(now) == run.metrics.last()["step"]
            assert status.step in run.snapshots.steps()  # A later one may be from before a checkpoint was lost.
            assert len(run.snapshots.steps()) <= 2

    def stop(self):
        self.ending = "stopped"

    def cut_off(self):
        """A few writes from now, no more succeed. The files are left as by a full disk, or by a kill."""
        write, left = storage.write_atomically, itertools.count(self.chance.randrange(6), -1)

        def failing(path, content):
            if next(left) <= 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            write(path, content)

        self.ending = "cut off"
        self.patch.setattr(storage, "write_atomically", failing)

    def move_or_lose_the_store(self):
        if self.relay:
            self.relay.go_away(self.chance.uniform(0.1, 1.5), self.chance.choice(["busy", "cut", "lost"]))
        else:
            self.root = self.root.rename(self.folder / next(self.names))

    def change_the_preset(self):
        (self.presets / "demo.toml").write_text('[model]\nname = "msgan"\n[checkpoint]\nkeep = 1\n[train]\nseed = 9\n')

    def damage_a_small_file(self):
        name = self.chance.choice(SMALL_FILES)
        self.lost_lines += (name == "metrics.jsonl") * (1 + self.run.metrics.path.exists())
        self._damage(self.root / name, within_two_lines=name == "metrics.jsonl")

    def damage_the_last_snapshot(self):
        self._damage_the_last_of(self.run.snapshots)

    def damage_the_last_checkpoint(self):
        if len(self.checkpoints) > 1:
            self.checkpoints.remove(max(self.checkpoints))
            self._damage_the_last_of(self.run.checkpoints["gan"])

    def _damage_the_last_of(self, series):
        if step := series.latest():
            self._damage(series[step] / self.chance.choice([bundle.TENSORS, f"{series.kind}.json"]))

    def _damage(self, file, within_two_lines=False):
        whole = file.read_bytes() if file.exists() else b""
        place = self.chance.randrange(len(whole) or 1)
        ways = [whole[:place] + b"\0\xff" + whole[place + 2 :], whole[:place], b"", b"[1, 2]\n", b'{"step": "x"}\n']
        print(f"damaging {file}")
        storage.write_atomically(file, ways[0] if within_two_lines else self.chance.choice(ways))


@pytest.mark.parametrize(
    ("place", "seed"),
    [
        ("disk", 0),
        *(pytest.param("disk", seed, marks=pytest.mark.slow) for seed in range(1, 8)),
        *(pytest.param("s3", seed, marks=pytest.mark.slow) for seed in range(8, 11)),
    ],
)
def test_no_mishap_changes_the_result(place, seed, undisturbed, trained, ranks, shape_shards, tmp_path, request):
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(settings, "PRESETS", presets := shutil.copytree(settings.PRESETS, tmp_path / "presets"))
        folder, relay = tmp_path / "runs", None
        if place == "s3":
            folder, relay = f"{request.getfixturevalue('s3')}/life-{seed}", stack.enter_context(outages.relayed())
            patch.setattr(lease, "SILENCE_SECONDS", 2.0)
        life = Life(seed, folder, relay, ranks, shape_shards, presets)
        chance, launch = life.chance, training.plan("demo", shape_shards, life.root, assignments(trained))
        between = life.damage_the_last_snapshot, life.damage_the_last_checkpoint, life.change_the_preset
        for _ in range(5):
            first = chance.choices([None, life.move_or_lose_the_store], k=chance.randrange(3))
            life.command(launch, [*first, chance.choice([life.stop, life.stop, life.cut_off])])
            for event in chance.sample([*between, life.damage_a_small_file, life.move_or_lose_the_store], 3):
                print(event.__name__)
                event()
            launch = life.again()
        life.command(launch, [])

        run, logged = life.run, support.logged_steps(life.run)
        assert support.same_bits(support.final_state(run), support.final_state(undisturbed))
        assert support.same_bits(*(bundle.unpack(each.snapshots[STEPS], "snapshot")[1] for each in (run, undisturbed)))
        assert logged == sorted(set(logged)) and len(logged) >= STEPS - life.lost_lines
