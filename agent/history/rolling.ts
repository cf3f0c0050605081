/** A rolling Spark event log is a directory. The archive keeps it whole, and counts it as one file. */
import { type Folder, listAll } from './storage/folder.js';

const MARKER = /^appstatus_/;

/** Its files, the marker of a finished log first. Throws if it holds anything else. */
export async function listMembers(parent: Folder, name: string): Promise<string[]> {
  using folder = await parent.enter(name);
  const items = folder ? await listAll(folder) : [];
  const stranger = items.find(({ type }) => type !== 'file');
  if (stranger) {
    throw new NotAnEventLog(`${name}/${stranger.name} is not a regular file`);
  }
  const names = items.map((item) => item.name).sort();
  return [...names.filter((member) => MARKER.test(member)), ...names.filter((member) => !MARKER.test(member))];
}

export class NotAnEventLog extends Error {}

/** One with no marker has only just been made, or its removal was interrupted. */
export function stageOf(members: string[]): 'running' | 'finished' | 'unmarked' {
  const markers = members.filter((member) => MARKER.test(member));
  if (markers.length === 0) {
    return 'unmarked';
  }
  return markers.some((marker) => marker.endsWith('.inprogress')) ? 'running' : 'finished';
}

/** In the order of their writing. A compacted file stands for all before it. */
export function eventFilesOf(members: string[]): string[] {
  const serialOf = (member: string): number => Number(/^events_(\d+)_/.exec(member)?.[1]);
  const files = members.filter((member) => serialOf(member) >= 0 && !member.endsWith('.inprogress'));
  files.sort((a, b) => serialOf(a) - serialOf(b) || a.length - b.length);
  const lastCompacted = files.findLastIndex((file) => file.endsWith('.compact'));
  return files.slice(Math.max(lastCompacted, 0));
}
