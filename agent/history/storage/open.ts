/** From a location, as the operator writes it, to the storage that it is on. */
import { isOnHdfs } from '../../config/history-location.js';
import type { HdfsSettings } from '../../model/history-settings.js';
import type { Folder } from './folder.js';
import { LocalFolder } from './local.js';

export interface Access {
  hdfs?: HdfsSettings;
  signal?: AbortSignal;
}

export async function openFolder(location: string, access: Access): Promise<Folder | undefined> {
  if (!isOnHdfs(location)) {
    return LocalFolder.open(location, access.signal);
  }
  const { HdfsFolder } = await import('../hdfs/folder.js');
  return HdfsFolder.at(location, access.hdfs, access.signal).enter('');
}

/** The same, first making what is missing of the path. */
export async function createFolder(location: string, access: Access): Promise<Folder> {
  if (!isOnHdfs(location)) {
    return LocalFolder.make(location, access.signal);
  }
  const { HdfsFolder } = await import('../hdfs/folder.js');
  return HdfsFolder.at(location, access.hdfs, access.signal).make();
}
