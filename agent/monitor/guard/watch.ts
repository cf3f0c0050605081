import type { Kill } from '../../actions/kill.js';
import { MAX_ATTEMPTS } from '../../layouts/attempts.js';
import { measure } from '../../layouts/measure.js';
import { keyOf } from '../../layouts/places.js';
import { addUnseenLogs, isLog } from '../../layouts/task-files.js';
import type { OpenFile } from '../../model/process.js';
import type { Identity, JobFacts, Measurement, Part, Place } from '../../model/task.js';
import { type Standing, standingOf } from '../../policy/limits.js';
import { DEFAULT_SETTINGS, type Resolved } from '../../policy/settings.js';

/** What the guard keeps about one task that is running, or may start to. */
export class Watch {
  readonly path: string;
  places: Place[];
  who: Identity | undefined;
  facts: JobFacts | undefined;
  resolved: Resolved | undefined;

  /** When to look next. Infinity while inotify is to wake it. */
  dueMs = Infinity;
  /** How long it could write at full speed without reaching a limit. */
  waitMs = 0;
  cancels: (() => void)[] = [];
  /** The entry that inotify last named. */
  wokenBy: string | undefined;
  /** It has just arrived, or is known to be running, so the next look treats it as having written. */
  isNews = false;
  activeAtMs = 0;
  sizeBytes = 0;
  parts: Part[] = [];
  /** From the last pass, which also counts what is past the guard's limit on entries. */
  passSizeBytes = 0;

  pids: number[] = [];
  /** The size at which to search again for processes that have not been found. */
  searchAtBytes = 0;
  scannedAtMs = -Infinity;
  unlinked: OpenFile[] = [];
  /** Whether the last look, too, was woken by a log that has no name. */
  missedLog = false;
  /** Sibling attempts, with the directories that their indexes name. Undefined until they are first needed. */
  siblings: Map<string, string[] | undefined> | undefined;

  readonly told = new Set<'warning' | 'over' | 'unkillable' | 'refusals' | 'unclaimed' | 'error'>();
  kill: { action: Kill; standing: Standing } | undefined;
  kills = 0;
  trimmed = { atMs: -Infinity, unreportedBytes: 0 };

  private ownBytes = Infinity;
  private logs: number[] = [];
  private fingerprint: string | undefined;

  constructor(readonly home: Place) {
    this.path = keyOf(home);
    this.places = home.layout.spread?.(home) ?? [home];
  }

  get settings(): Resolved['settings'] {
    return this.resolved?.settings ?? DEFAULT_SETTINGS;
  }

  get attempts(): number {
    return this.home.layout.parseIndex ? Math.min(this.places.length, MAX_ATTEMPTS) : 1;
  }

  measure(): Measurement {
    const measured = measure(this.places, true);
    if (this.unlinked.length > 0) {
      this.unlinked = addUnseenLogs(measured, this.places, this.unlinked);
    }
    if (measured.excess) {
      measured.sizeBytes = Math.max(measured.sizeBytes, this.passSizeBytes);
    }
    return measured;
  }

  standing(measured: Measurement): Standing {
    return standingOf(measured, this.settings, this.attempts);
  }

  /** Compares with the last look. */
  note(measured: Measurement): { changed: boolean; grew: boolean; lostLog: boolean } {
    const fingerprint = `${measured.sizeBytes} ${measured.modifiedMs} ${measured.files.length} ${measured.folders.length}`;
    const logs = measured.files.filter(isLog).map((file) => file.stat.inode);
    const changed = this.isNews || (this.fingerprint ?? fingerprint) !== fingerprint;
    const remaining = changed && new Set(logs);
    const lostLog = remaining && this.logs.some((inode) => !remaining.has(inode));
    // The agent's own notices and staged files are changes, but no growth.
    const ownBytes = measured.files.reduce(
      (sum, { role, stat }) => sum + (role === 'notice' || role === 'staged' ? 0 : stat.lengthBytes),
      0,
    );
    const grew = ownBytes > this.ownBytes;
    this.ownBytes = ownBytes;
    this.fingerprint = fingerprint;
    this.logs = logs;
    this.parts = measured.parts;
    this.sizeBytes = measured.sizeBytes;
    this.isNews = false;
    return { changed, grew, lostLog };
  }

  bytesOn(device: number): number {
    return this.parts.reduce((sum, part) => sum + (part.device === device ? part.allocatedBytes : 0), 0);
  }

  disarm(): void {
    for (const cancel of this.cancels.splice(0)) {
      cancel();
    }
  }
}
