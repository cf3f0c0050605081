/** A root, or a parent of tasks under it. It is listed again only when its ctime says that an entry came or went. */
import { join, rootOf } from '../layouts/places.js';
import { isHidden } from '../layouts/plain.js';
import type { Entry } from '../linux/dir.js';
import { using } from '../linux/file.js';
import type { Layout } from '../model/layout.js';
import type { Place } from '../model/task.js';
import type { TrackedTask } from './tracked-task.js';

/** A second change within one tick of the filesystem's clock leaves the ctime as it was. */
const CTIME_TICK_MS = 2000;
const MAX_STRANGERS = 20;

export class Folder implements Place {
  folders = new Map<string, Folder>();
  tasks = new Map<string, TrackedTask>();
  /** Entries that the layout does not know. */
  strangers: Entry[] = [];
  mtimeMs = 0;
  /** `due` once its last task has been removed; `kept` once it has been found to hold something else. */
  removal: 'due' | 'kept' | undefined;
  readonly relative: string;
  private ctimeMs = Number.NaN;

  constructor(
    readonly layout: Layout,
    readonly parent = '',
    readonly name = '',
  ) {
    this.relative = join(parent, name);
  }

  /** `adopt` is given each task's place, and the task that was there before. */
  refresh(adopt: (place: Place, known: TrackedTask | undefined) => TrackedTask): void {
    const { layout, relative } = this;
    const root = rootOf(layout);
    const stat = root?.stat(relative);
    if (stat?.ctimeMs === this.ctimeMs) {
      return;
    }

    const [folders, tasks] = [new Map<string, Folder>(), new Map<string, TrackedTask>()];
    const strangers: Entry[] = [];
    using(stat && root?.enter(relative), (dir) => {
      for (const batch of dir.batches()) {
        for (const entry of batch) {
          const { name } = entry;
          const kind = layout.classify(relative, name);
          const type = entry.type === 'unknown' ? dir.stat(name)?.type : entry.type;
          if (kind === 'task' && (type === 'directory' || (type === 'link' && layout.followLink))) {
            tasks.set(name, adopt({ layout, parent: relative, name }, this.tasks.get(name)));
          } else if (kind === 'parent' && type === 'directory') {
            folders.set(name, this.folders.get(name) ?? new Folder(layout, relative, name));
          } else if (kind !== 'attachment' && !isHidden(name) && strangers.length < MAX_STRANGERS) {
            strangers.push(entry);
          }
        }
      }
    });
    for (const [name, task] of this.tasks) {
      if (!tasks.has(name)) {
        doubt(task);
      }
    }
    for (const [name, folder] of this.folders) {
      if (!folders.has(name)) {
        folder.doubtAll();
      }
    }
    Object.assign(this, { folders, tasks, strangers, mtimeMs: stat?.mtimeMs ?? 0 });
    if (this.removal === 'kept') {
      this.removal = undefined;
    }
    this.ctimeMs = stat && Math.abs(Date.now() - stat.ctimeMs) > CTIME_TICK_MS ? stat.ctimeMs : Number.NaN;
  }

  find(relative: string): Folder | undefined {
    return relative
      .split('/')
      .reduce<Folder | undefined>((folder, name) => (name ? folder?.folders.get(name) : folder), this);
  }

  /** Itself and all below it, each before its own subfolders, which may still change when it is yielded. */
  *all(): Generator<Folder> {
    yield this;
    for (const folder of this.folders.values()) {
      yield* folder.all();
    }
  }

  get isEmpty(): boolean {
    for (const task of this.tasks.values()) {
      if (task.state !== 'gone') {
        return false;
      }
    }
    return this.folders.size === 0;
  }

  private doubtAll(): void {
    for (const folder of this.all()) {
      for (const task of folder.tasks.values()) {
        doubt(task);
      }
    }
  }
}

function doubt(task: TrackedTask): void {
  task.stale = true;
}
