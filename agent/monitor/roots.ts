/** Which roots can be acted on. One that cannot is tried again in each pass, and the others go on. */
import { createLayouts } from '../layouts/create.js';
import { closeRoot, createRoot, isMarked, openRoot, rootOf } from '../layouts/places.js';
import { diskSpace, isReadOnly } from '../linux/disks.js';
import { lockHolder, tryLock } from '../linux/lock.js';
import { uidsOf } from '../linux/proc.js';
import { isSameFile, statThrough } from '../linux/stat.js';
import type { Root } from '../model/config.js';
import type { Layout } from '../model/layout.js';
import type { Disk } from '../model/task.js';
import { messageOf } from '../text/errors.js';

export class RootInUse extends Error {}

export class Roots {
  readonly layouts: Layout[];
  readonly problems = new Map<Layout, Error>();
  /** Counts each time that a root is opened or given up. */
  generation = 0;

  constructor(
    roots: Root[],
    /** Then plain roots are created, and each root is locked. */
    private readonly acts: boolean,
  ) {
    this.layouts = createLayouts(roots);
  }

  get open(): Layout[] {
    return this.layouts.filter((layout) => rootOf(layout));
  }

  check(): void {
    this.problems.clear();
    for (const layout of this.layouts) {
      const before = rootOf(layout);
      try {
        if (!before || !isSameFile(before.self(), statThrough(layout.root.path)) || !isMarked(layout)) {
          this.take(layout);
        } else if (this.acts) {
          tryLock(before);
        }
        if (isReadOnly(layout.root.path)) {
          this.problems.set(layout, new Error(`the root ${layout.root.path} is read-only`));
        }
      } catch (error) {
        closeRoot(layout);
        this.problems.set(layout, error instanceof RootInUse ? error : new Error(messageOf(error)));
      }
      if (rootOf(layout) !== before) {
        this.generation++;
      }
    }
  }

  /** Those of the roots, and of the local directories that a `hadoop` root's attempts are linked to. */
  disks(): Disk[] {
    const disks = new Map<number, Disk>();
    for (const { root } of this.open) {
      for (const path of [
        root.path,
        ...(root.layout === 'hadoop' ? root.localDirs.map((dir) => `${dir}/userlogs`) : []),
      ]) {
        const device = statThrough(path)?.device;
        if (device === undefined) {
          continue;
        }
        const disk = disks.get(device) ?? { device, path, hasYarn: false, ...diskSpace(path) };
        disks.set(device, { ...disk, hasYarn: disk.hasYarn || root.layout === 'yarn' });
      }
    }
    return [...disks.values()];
  }

  close(): void {
    for (const layout of this.layouts) {
      closeRoot(layout);
    }
  }

  private take(layout: Layout): void {
    const { path } = layout.root;
    if (this.acts && layout.root.layout === 'plain') {
      createRoot(path);
    }
    const dir = openRoot(layout);
    if (!this.acts || tryLock(dir)) {
      return;
    }
    const holder = lockHolder(dir);
    // Anyone who can read a directory can lock it, but only these could be running an agent on it.
    const operators = [0, process.geteuid?.(), dir.self().uid];
    if (holder !== undefined && uidsOf(holder).length > 0 && !uidsOf(holder).some((uid) => operators.includes(uid))) {
      return;
    }
    throw new RootInUse(`another agent${holder === undefined ? '' : `, pid ${holder},`} holds the root ${path}`);
  }
}
