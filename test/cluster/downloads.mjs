// Fetches the real programs, once.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';

const CACHE = path.join(process.env.XDG_CACHE_HOME ?? path.join(os.homedir(), '.cache'), 'tasklogs-cluster');

export const hadoop1 = () =>
  classPath('hadoop-1.2.1', [...hadoop('1.2.1', 'core', 'test'), ['log4j', 'log4j', '1.2.17']]);
export const hadoop3 = () =>
  classPath('hadoop-3.4.2', [
    ...hadoop('3.4.2', 'client-minicluster', 'client-api', 'client-runtime'),
    // The minicluster's jar leaves these out, and the ResourceManager needs them.
    ['org.slf4j', 'slf4j-reload4j', '1.7.36'],
    ['javax.xml.bind', 'jaxb-api', '2.3.1'],
    ['org.bouncycastle', 'bcpkix-jdk18on', '1.78.1'],
  ]);

/** For containers: the minicluster has the servers, but not MapReduce's application master. */
export const mapReduce3 = () =>
  classPath('mapreduce-3.4.2', hadoop('3.4.2', 'common', 'mapreduce-client-app', 'yarn-server-nodemanager'));

/** The minicluster's copy lacks the classes that it shares with the application master. */
export const historyServer3 = () =>
  classPath('history-server-3.4.2', hadoop('3.4.2', 'common', 'hdfs-client', 'mapreduce-client-hs'));

export function sparkHome() {
  const install = (target) =>
    execFileSync('python3', ['-m', 'pip', 'install', '--quiet', '--target', target, 'pyspark==4.1.2']);
  return `${cached('pyspark-4.1.2', install)}/pyspark`;
}

function hadoop(version, ...names) {
  return names.map((name) => ['org.apache.hadoop', `hadoop-${name}`, version]);
}

function classPath(name, artifacts) {
  const dependency = ([group, artifact, version]) =>
    `<dependency><groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${version}</version></dependency>`;
  const directory = cached(name, (cwd) => {
    const project =
      '<modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>t</artifactId><version>1</version>';
    fs.writeFileSync(
      `${cwd}/pom.xml`,
      `<project>${project}<dependencies>${artifacts.map(dependency).join('')}</dependencies></project>`,
    );
    // Hadoop 1 depends on two versions of Jasper that cannot share a class path.
    execFileSync(
      'mvn',
      ['-q', '-B', 'dependency:copy-dependencies', '-DoutputDirectory=lib', '-DexcludeGroupIds=tomcat'],
      { cwd },
    );
  });
  return `${directory}/lib/*`;
}

function cached(name, fetch) {
  const directory = path.join(CACHE, name);
  if (!fs.existsSync(`${directory}.complete`)) {
    console.error(`Fetching ${name} into ${CACHE}`);
    fs.rmSync(directory, { recursive: true, force: true });
    fs.mkdirSync(directory, { recursive: true });
    fetch(directory);
    fs.writeFileSync(`${directory}.complete`, '');
  }
  return directory;
}
