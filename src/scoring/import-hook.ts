/** A resolve hook for Node, which never forgets an ES module. With a version in its URL, a file is loaded afresh. */
import type { InitializeHook, ResolveHook } from "node:module";

/** The version of each edited file, by its URL. */
const versions = new Map<string, string>();

export const initialize: InitializeHook<[url: string, version: string][]> = (edited) => {
  for (const [url, version] of edited) versions.set(url, version);
};

export const resolve: ResolveHook = async (specifier, context, next) => {
  const found = await next(specifier, context);
  const version = versions.get(found.url);
  return version ? { ...found, url: `${found.url}?version=${version}` } : found;
};
