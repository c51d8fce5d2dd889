// Shows a served scene under this GameObject. It has not been run in Unity; only the client has
// been tested. Add the package com.unity.nuget.newtonsoft-json, and paste the server's address.

using System;
using System.Collections.Generic;
using System.Linq;
using Newtonsoft.Json.Linq;
using UnityEngine;
using UnityEngine.Rendering;

namespace TaichiSim
{
    public class TaichiSimBehaviour : MonoBehaviour
    {
        [Tooltip("The first line that `taichi-sim serve` prints.")]
        public string address;
        public Material material;

        /// <summary>Called with each `contact_begin` and `contact_end`, as for a sound.</summary>
        public event Action<JObject> Contact;

        readonly Client client = new Client();
        readonly List<(Mesh mesh, Vector3[] vertices)> deforming = new List<(Mesh, Vector3[])>();
        readonly List<(Transform part, string pose)> posed = new List<(Transform, string)>();
        readonly Dictionary<string, object> controls = new Dictionary<string, object>();

        /// <summary>Sets a control for the next frame. The value is in the scene's axes.</summary>
        public void SetControl(string path, object value) { controls[path] = value; }

        // Unity resumes each `await` on its main thread.
        async void Start()
        {
            try
            {
                await client.Connect(address);
                await client.Send(new { type = "surfaces" });
                var message = await client.Receive();
                while ((string)message.Json["type"] != "surfaces") message = await client.Receive();
                foreach (var surface in message.Json["surfaces"]) Build(surface);
                await client.Send(new { type = "play" });
                while (true)
                {
                    try { Show(await client.Receive()); }
                    catch (ServerException error) { Debug.LogError(error.Message, this); }
                    if (controls.Count == 0) continue;
                    var sending = client.Send(new { type = "set", controls });
                    controls.Clear();
                    await sending;
                }
            }
            catch (Exception error)
            {
                if (this != null) Debug.LogException(error, this); // Else it was only destroyed.
            }
        }

        void OnDestroy() { client.Dispose(); }

        void Build(JToken surface)
        {
            var shape = (string)surface["shape"];
            if (shape == "spheres") return; // Sand and liquids need a particle system, fed from `Positions`.
            var vertices = shape == "mesh"
                ? surface["vertices"].Select(each => Point(each.ToObject<float[]>(), 0)).ToArray()
                : new Vector3[(int)surface["count"]];
            var mesh = new Mesh { indexFormat = IndexFormat.UInt32, vertices = vertices };
            mesh.triangles = LeftHanded.Triangles(surface["faces"]);
            mesh.RecalculateNormals();

            var part = new GameObject((string)surface["pose"] ?? (string)surface["body"] ?? "collider");
            part.transform.SetParent(transform, false);
            part.AddComponent<MeshFilter>().mesh = mesh;
            var color = surface["color"].ToObject<float[]>();
            part.AddComponent<MeshRenderer>().material =
                new Material(material) { color = new Color(color[0], color[1], color[2]) };
            if (shape == "deforming") deforming.Add((mesh, vertices));
            else if ((string)surface["pose"] != null) posed.Add((part.transform, (string)surface["pose"]));
        }

        void Show(Message state)
        {
            foreach (JObject each in state.Json["events"]) Contact?.Invoke(each);
            foreach (var (part, name) in posed)
            {
                var pose = state.Json["poses"][name];
                var q = LeftHanded.Rotation(pose["rotation"].ToObject<float[]>());
                part.localPosition = Point(pose["position"].ToObject<float[]>(), 0);
                part.localRotation = new Quaternion(q[0], q[1], q[2], q[3]);
            }
            if (state.Vertices == null) return;
            var next = 0;
            foreach (var (mesh, vertices) in deforming)
            {
                for (var at = 0; at < vertices.Length; at++) vertices[at] = Point(state.Vertices, 3 * next++);
                mesh.vertices = vertices;
                mesh.RecalculateNormals();
                mesh.RecalculateBounds();
            }
        }

        static Vector3 Point(float[] numbers, int first)
        {
            var p = LeftHanded.Point(numbers[first], numbers[first + 1], numbers[first + 2]);
            return new Vector3(p[0], p[1], p[2]);
        }
    }
}
