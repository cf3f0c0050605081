/** The running tasks that the next pass need not inspect. Inspecting them all is most of a pass's cost on a quiet node. */
import type { WatchEntry } from './watch-entry.js';

const SILENT_AFTER_MS = 5000;
/** What passes know of a task that trickles is never further behind than this. */
const MOST_BEHIND = { passes: 5, bytes: 65_536 };

export class QuietTasks {
  /** By path. */
  private quiet = new Map<string, 'silent' | 'trickling'>();

  constructor(private readonly tell: (paths: string[]) => void) {}

  /** After each pass. `isArmed` says whether inotify would report a task's next write. */
  choose(entries: Iterable<WatchEntry>, isArmed: (path: string) => boolean, nowMs: number): void {
    this.quiet = new Map();
    for (const entry of entries) {
      const { path, task, isTrickling } = entry.watch;
      const mayTrickleOn = isTrickling && isKnownToPass(entry) && entry.missedPasses < MOST_BEHIND.passes;
      entry.missedPasses = mayTrickleOn ? entry.missedPasses + 1 : 0;
      if (mayTrickleOn) {
        this.quiet.set(path, 'trickling');
      } else if (task?.state === 'running' && nowMs - entry.activeAtMs > SILENT_AFTER_MS && isArmed(path)) {
        this.quiet.set(path, 'silent');
      }
    }
    this.tell([...this.quiet.keys()]);
  }

  /** After each look. A silent task is looked at only when something has happened to it. */
  review(entry: WatchEntry): void {
    const { path } = entry.watch;
    const isStillQuiet = this.quiet.get(path) === 'trickling' && isKnownToPass(entry);
    if (!isStillQuiet && this.quiet.delete(path)) {
      this.tell([...this.quiet.keys()]);
    }
  }
}

function isKnownToPass({ watch: { task }, passBytes }: WatchEntry): boolean {
  return task?.state === 'running' && Math.abs(task.sizeBytes - (passBytes ?? -Infinity)) <= MOST_BEHIND.bytes;
}
