/** Uses inotify to learn of new tasks, and of the first write of an idle one. */
import { enterTask, join, rootOf } from '../../layouts/places.js';
import { using } from '../../linux/file.js';
import type { Inotify } from '../../linux/inotify.js';
import { codeOf } from '../../linux/sys.js';
import type { Layout } from '../../model/layout.js';
import type { Measurement, Place } from '../../model/task.js';
import { messageOf } from '../../text/errors.js';
import type { Watch } from './watch.js';

/** A task with more directories than this stays on the timer. */
const MAX_WATCHED_FOLDERS = 64;

export interface Sightings {
  arrived(place: Place): void;
  wrote(watch: Watch): void;
  /** Some directory is not being watched. */
  blind(reason: string): void;
}

export class Lookout {
  /** Whether some parent of tasks has no watch. */
  isBlind = false;
  private readonly cancels = new Map<string, () => void>();

  constructor(
    private readonly inotify: Inotify,
    private readonly layouts: Layout[],
    private readonly sightings: Sightings,
  ) {}

  /** Watches every root and parent. The tasks that are there already are found by their processes, and by the pass. */
  watchParents(): void {
    this.isBlind = false;
    for (const layout of this.layouts) {
      this.watchParent(layout, '', false);
    }
  }

  /** Watches all of a task's directories or none. With none, it stays on the timer. */
  arm(watch: Watch, { folders, excess }: Measurement): void {
    const wake = (name: string | undefined): void => {
      watch.disarm();
      watch.wokenBy = name;
      this.sightings.wrote(watch);
    };
    const watchFolder = ({ place, folder }: Measurement['folders'][number]): boolean | undefined =>
      using(enterTask(place, folder), (dir) => watch.cancels.push(this.inotify.watch(dir, 'firstWrite', wake)) > 0);
    try {
      if (!excess && folders.length > 0 && folders.length <= MAX_WATCHED_FOLDERS && folders.every(watchFolder)) {
        return;
      }
    } catch (error) {
      this.complain(error);
    }
    watch.disarm();
  }

  close(): void {
    for (const cancel of this.cancels.values()) {
      cancel();
    }
    this.cancels.clear();
  }

  private watchParent(layout: Layout, parent: string, isNew: boolean): void {
    const key = join(layout.root.path, parent);
    const found = (name: string, arrives: boolean): void => {
      const kind = layout.classify(parent, name);
      if (kind === 'parent') {
        this.watchParent(layout, join(parent, name), arrives);
      } else if (kind === 'task' && arrives) {
        this.sightings.arrived({ layout, parent, name });
      }
    };
    try {
      using(rootOf(layout)?.enter(parent), (dir) => {
        try {
          const listener = (name: string | undefined): unknown =>
            name === undefined ? this.cancels.delete(key) : found(name, true);
          this.cancels.set(key, this.inotify.watch(dir, 'arrivals', listener));
        } catch (error) {
          this.isBlind = true;
          this.complain(error);
        }
        // After the watch is on, so that nothing can arrive unseen in between.
        for (const batch of dir.batches()) {
          for (const { name } of batch) {
            found(name, isNew);
          }
        }
      });
    } catch {
      // It is no directory, or cannot be read. The pass reports that.
    }
  }

  private complain(error: unknown): void {
    const isOut = codeOf(error) === 'ENOSPC';
    this.sightings.blind(isOut ? 'inotify watches have run out; raise fs.inotify.max_user_watches' : messageOf(error));
  }
}
