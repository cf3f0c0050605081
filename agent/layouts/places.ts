/** From a task's place to its open directory, and from a path back to a place. */
import fs from 'node:fs';
import { realPath } from '../config/conflicts.js';
import { Dir } from '../linux/dir.js';
import { networkFilesystem } from '../linux/disks.js';
import { using } from '../linux/file.js';
import { codeOf } from '../linux/sys.js';
import type { Layout } from '../model/layout.js';
import type { Place } from '../model/task.js';
import { ROOT_MARKER } from './file-names.js';

/** A root is checked once and then held open, so that nothing put at its path later is mistaken for it. */
const openRoots = new WeakMap<Layout, { dir: Dir; realPaths: string[] }>();

/** Throws, with what to do, if the root is not safe to act on. */
export function openRoot(layout: Layout): Dir {
  const { path, localDirs } = layout.root;
  closeRoot(layout);
  if (!fs.existsSync(path)) {
    throw new Error(`the root ${path} is missing, or cannot be reached`);
  }
  const network = networkFilesystem(path);
  if (network) {
    throw new Error(`the root ${path} is on ${network}, where other machines' writers cannot be seen`);
  }
  const dir = Dir.open(path);
  const linked = layout.followLink ? localDirs.map((local) => `${local}/userlogs`) : [];
  openRoots.set(layout, { dir, realPaths: [path, ...linked].map((base) => `${realPath(base)}/`) });
  if (isMarked(layout)) {
    return dir;
  }
  closeRoot(layout);
  throw new Error(`the root ${path} has no ${ROOT_MARKER} file; if it holds only tasks, run "tasklogs init ${path}"`);
}

/** A plain root has no names to know it by, so a typo such as `/home` must not be taken for one. */
export function isMarked(layout: Layout): boolean {
  return (
    layout.root.layout !== 'plain' || layout.root.unmarked === true || rootOf(layout)?.stat(ROOT_MARKER) !== undefined
  );
}

/** Creates and marks a plain root, unless something is there already. */
export function createRoot(path: string): void {
  if (fs.mkdirSync(path, { recursive: true, mode: 0o755 }) !== undefined) {
    markRoot(path);
  }
}

export function markRoot(path: string): void {
  const text = 'tasklogs cuts and removes the directories here. Remove this file to stop that.\n';
  if (!fs.existsSync(`${path}/${ROOT_MARKER}`)) {
    fs.writeFileSync(`${path}/${ROOT_MARKER}`, text, { flag: 'wx' });
  }
}

export function closeRoot(layout: Layout): void {
  openRoots.get(layout)?.dir.close();
  openRoots.delete(layout);
}

/** Borrowed: the caller does not close it. */
export function rootOf(layout: Layout): Dir | undefined {
  return openRoots.get(layout)?.dir;
}

export function join(parent: string, name: string): string {
  return parent && name ? `${parent}/${name}` : parent || name;
}

export function pathOf({ layout, parent, name }: Place): string {
  return join(layout.root.path, join(parent, name));
}

/** The same for every directory of a task on several disks. */
export function keyOf(place: Place): string {
  return pathOf(place.layout.spread?.(place)[0] ?? place);
}

export function enterParent({ layout, parent }: Place): Dir | undefined {
  return rootOf(layout)?.enter(parent);
}

/** Where a task's directory really is, if it is a link that the layout trusts. */
export function linkTarget(place: Place): { base: string; path: string } | undefined {
  const { layout, parent, name } = place;
  if (!layout.followLink || layout.root.localDirs.length === 0) {
    return undefined;
  }
  const target = rootOf(layout)?.readLink(join(parent, name));
  return target === undefined ? undefined : layout.followLink(place, target);
}

/** A task's directory, or a folder in it. Undefined if it is gone. */
export function enterTask(place: Place, folder = ''): Dir | undefined {
  try {
    const link = linkTarget(place);
    if (link) {
      return using(Dir.open(link.base), (base) => base.enter(join(link.path, folder)));
    }
    return rootOf(place.layout)?.enter(join(join(place.parent, place.name), folder));
  } catch (error) {
    const cause = { ELOOP: "a link that does not lead to the root's localDirs", EXDEV: 'a mount point' };
    const code = codeOf(error);
    if (code === 'ENOTDIR' || code === 'ENOENT') {
      return undefined;
    }
    throw code === 'ELOOP' || code === 'EXDEV' ? new Error(`${join(place.name, folder)} is ${cause[code]}`) : error;
  }
}

/** The task directory that a real path is in, and the rest of the path. */
export function locate(layouts: Layout[], path: string): { place: Place; rest: string } | undefined {
  for (const layout of layouts) {
    const base = openRoots.get(layout)?.realPaths.find((real) => path.startsWith(real));
    if (base === undefined) {
      continue;
    }
    const names = path.slice(base.length).split('/');
    let parent = '';
    for (const [depth, name] of names.entries()) {
      const kind = layout.classify(parent, name);
      if (kind === 'task') {
        return { place: { layout, parent, name }, rest: names.slice(depth + 1).join('/') };
      }
      if (kind !== 'parent') {
        break;
      }
      parent = join(parent, name);
    }
  }
  return undefined;
}

export function isSamePlace(a: Place, b: Place): boolean {
  return a.layout === b.layout && a.name === b.name && a.parent === b.parent;
}
